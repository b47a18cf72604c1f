"""The library of terms that tasks are composed of. docs/terms.md lists them."""
