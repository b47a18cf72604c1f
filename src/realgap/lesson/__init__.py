"""The reality gap on a small grid."""
