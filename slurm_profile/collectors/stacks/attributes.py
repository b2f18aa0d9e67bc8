"""Read the attributes of an instance of a plain class, from a running CPython's memory."""

import struct
from collections.abc import Collection

from slurm_profile.collectors.stacks.interpreter import Interpreter
from slurm_profile.collectors.stacks.symbols import Unreadable, read_at, word_at

_MOST_ENTRIES = 200
_MOST_NAMES = 2000


class Attributes:
    """Any method may raise Unreadable."""

    def __init__(self, interpreter: Interpreter, memory: int) -> None:
        self._interpreter = interpreter
        self._layout = interpreter.layout
        self._memory = memory
        self._names: dict[int, str] = {}

    def numbers(self, instance: int, names: Collection[str]) -> dict[str, int]:
        """The lowest 30 bits of these attributes, which must all be integers or booleans."""
        keys_at, values_at = self._tables(instance)
        found = {}
        for index, (key, value) in enumerate(self._entries(keys_at)):
            if key and (name := self._name(key)) in names:
                address = word_at(self._memory, values_at + 8 * index) if values_at else value
                found[name] = self._number(address)
        if len(found) < len(names):
            raise Unreadable
        return found

    def _tables(self, instance: int) -> tuple[int, int]:
        """Where its names are, and its values. The latter is 0 if each lies beside its name."""
        memory, layout = self._memory, self._layout
        minor, header = layout.minor, layout.header_bytes
        kind = word_at(memory, instance + header - 8)
        # From 3.13 on, the values follow a word that counts them.
        before_values = 8 if minor >= 13 else 0
        if minor < 11:
            dictionary_offset = word_at(memory, kind + header + layout.class_dict_offset)
        else:
            dictionary_offset = -24 if layout.has_gil else -8
        # In 3.12, an odd number here leads to the values themselves.
        dictionary = word_at(memory, instance + dictionary_offset)
        if dictionary and not dictionary & 1:
            values_at = word_at(memory, dictionary + header + layout.dict_values)
            keys_at = word_at(memory, dictionary + header + layout.dict_keys)
            return keys_at, values_at + before_values if values_at else 0
        if minor < 11:
            raise Unreadable
        keys_at = word_at(memory, kind + header + layout.class_shared_keys)
        if minor == 11:
            return keys_at, word_at(memory, instance - 32)
        if minor == 12:
            return keys_at, dictionary + 1
        return keys_at, instance + header + before_values

    def _entries(self, keys_at: int) -> list[tuple[int, int]]:
        """A dictionary's keys, each with its value unless the values lie apart."""
        head = read_at(self._memory, keys_at, 40)
        if self._layout.minor < 11:
            slots, count = struct.unpack_from("<8xQ16xQ", head)
            start = keys_at + 40 + slots * (1 if slots < 256 else 2)
            entry = struct.Struct("<8xQQ")
        else:
            index_bits, has_only_texts, count = struct.unpack_from("<9xBB13xQ", head)
            start = keys_at + 32 + (1 << index_bits)
            entry = struct.Struct("<QQ" if has_only_texts else "<8xQQ")
        if count > _MOST_ENTRIES:
            raise Unreadable
        return list(entry.iter_unpack(read_at(self._memory, start, count * entry.size)))

    def _name(self, address: int) -> str:
        if address not in self._names:
            if len(self._names) >= _MOST_NAMES:
                self._names.clear()
            self._names[address] = self._interpreter.text(address)
        return self._names[address]

    def _number(self, address: int) -> int:
        data = read_at(self._memory, address + self._layout.header_bytes, 12)
        size, digit = struct.unpack("<qI", data)
        return int(digit) if size else 0
