"""Where JAX keeps what it has compiled, for later runs."""

import os
from contextlib import suppress
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

LARGEST = 500_000_000  # bytes. What was used least recently makes room.


def keep_compiled() -> None:
    """In the user's cache, if that can be written, unless JAX_COMPILATION_CACHE_DIR says where."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError, RuntimeError):
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "realgap/jax")
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                for entry in folder.glob("*-cache"):  # One cut short makes JAX refuse all others.
                    if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                        entry.unlink(missing_ok=True)
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_compilation_cache_max_size", LARGEST)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
                compilation_cache.reset_cache()  # JAX may have found already that it had none.
