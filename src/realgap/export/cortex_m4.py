"""policy.c on an emulated Cortex-M4 with its floating-point unit."""

import importlib.util
import struct
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.export.compiler import cortex_m4_image

FLASH, RAM, RETURN = 0x0800_0000, 0x2000_0000, 0x0700_0000  # addresses
STACK = 1 << 20  # bytes: more than any such chip has, so that a need for too much can be measured
PAINT = b"\xa5"
ENTRIES = struct.Struct("<2I")


class CortexM4:
    """It is called like `Policy.step`, and notes the most that any call has cost."""

    def __init__(self, sources: Mapping[str, str], commands: int) -> None:
        if not all(map(importlib.util.find_spec, ("unicorn", "ziglang"))):
            raise InputError(
                "`flash`, `ram` and `clock` are measured on an emulated Cortex-M4, which needs an "
                'extra. Run `pip install ".[microcontroller]"`, or leave them out.'
            )
        import unicorn
        from unicorn import arm_const

        self.commands, self.image = commands, cortex_m4_image(sources)
        self.flash = len(self.image) - ENTRIES.size  # bytes
        self.instructions = 0  # in the longest step
        self._step, self._self_test = ENTRIES.unpack_from(self.image)
        self._arguments = 0  # bytes
        self._registers = [getattr(arm_const, f"UC_ARM_REG_R{k}") for k in (0, 1, 2, 3, 13, 14)]
        self._blocks: Counter[tuple[int, int]] = Counter()
        # UC_MODE_MCLASS would choose a Cortex-M33, whatever model is asked for.
        chip: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.chip = chip
        chip.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        readable = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        chip.mem_map(FLASH, (len(self.image) | 0xFFF) + 1, readable)
        chip.mem_map(RETURN, 0x1000, readable)
        chip.mem_map(RAM, 2 * STACK, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        chip.mem_write(FLASH, self.image)
        chip.mem_write(RAM, PAINT * STACK)
        self._counter = chip.hook_add(unicorn.UC_HOOK_BLOCK, self._note)

    def __call__(
        self, readings: np.ndarray, goal: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        parts = [readings, goal, memory, np.zeros((len(readings), self.commands))]
        rows, sizes = np.hstack(parts).astype("<f4"), [part.shape[1] for part in parts]
        starts = np.cumsum([0, *sizes]).tolist()
        pointers = [(RAM + STACK + 4 * starts[k]) * bool(sizes[k]) for k in range(4)]
        self._arguments = rows[0].nbytes
        for row in rows:
            self.chip.mem_write(RAM + STACK, row.tobytes())
            self._call(self._step, *pointers)
            row[:] = np.frombuffer(self.chip.mem_read(RAM + STACK, row.nbytes), "<f4")
            count = sum(times * self._length(*block) for block, times in self._blocks.items())
            self.instructions = max(self.instructions, count)
        return rows[:, starts[3] :], rows[:, starts[2] : starts[3]]

    def self_test(self) -> int:
        return self._call(self._self_test, 0, 0, 0, 0)

    def stop_counting(self) -> None:
        """Counting instructions takes most of the emulator's time."""
        self.chip.hook_del(self._counter)
        self.chip.ctl_flush_tb()

    @property
    def ram(self) -> int:
        """In bytes: the deepest that the stack has been, and the step's four arrays."""
        return len(self.chip.mem_read(RAM, STACK).lstrip(PAINT)) + self._arguments

    def _call(self, function: int, *arguments: int) -> int:
        for register, value in zip(
            self._registers, (*arguments, RAM + STACK, RETURN | 1), strict=True
        ):
            self.chip.reg_write(register, value)
        self._blocks.clear()
        self.chip.emu_start(function | 1, RETURN)
        return self.chip.reg_read(self._registers[0])

    def _note(self, chip: Any, address: int, size: int, _: Any) -> None:
        self._blocks[address - FLASH, size] += 1

    def _length(self, start: int, size: int) -> int:
        """The instructions in a run of Thumb code. Each is 2 or 4 bytes, by its top five bits."""
        count, end = 0, start + size
        while start < end:
            start += 4 if self.image[start + 1] >= 0xE8 else 2
            count += 1
        return count
