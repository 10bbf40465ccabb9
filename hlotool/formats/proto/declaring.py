"""Protobuf classes from short declarations, built at run time so that nothing is generated.

A field is `name=number:type`. The type defaults to int64; `*` repeats it, and `?` makes its zero value count
as present. Strings are declared as bytes, which is the same on the wire and accepts any encoding. A map is
declared as the list of entries that it is on the wire, which keeps its order.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FIELD = re.compile(r"(\w+)=(\d+)(?::(\w+))?([*?]?)")
_Declaration = descriptor_pb2.FieldDescriptorProto


def message_classes(
    package: str, syntax: str, messages: Mapping[str, str], enums: Mapping[str, str]
) -> Callable[[str], Any]:
    """Gives the class for a message's name. `messages` has the fields of each, and `enums` the values from 0 on."""

    def declare(message: descriptor_pb2.DescriptorProto, name: str, number: str, kind: str, mark: str) -> None:
        label = _Declaration.LABEL_REPEATED if mark == "*" else _Declaration.LABEL_OPTIONAL
        field = message.field.add(name=name, number=int(number), label=label)
        if kind in messages:
            field.type, field.type_name = _Declaration.TYPE_MESSAGE, f".{package}.{kind}"
        elif kind in enums:
            field.type, field.type_name = _Declaration.TYPE_ENUM, f".{package}.{kind}Scope.{kind}"
        else:
            field.type = _Declaration.Type.Value(f"TYPE_{(kind or 'int64').upper()}")
        if mark == "?":
            field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{name}")

    @cache
    def pool() -> descriptor_pool.DescriptorPool:
        """A pool of our own, so that a process may also load XLA's or TensorFlow's classes of the same names."""
        file = descriptor_pb2.FileDescriptorProto(name="hlotool.proto", package=package, syntax=syntax)
        for name, words in enums.items():
            # The names of values must be unique in the scope around their enum, so each enum gets a scope.
            enum = file.message_type.add(name=f"{name}Scope").enum_type.add(name=name)
            for number, word in enumerate(words.split()):
                enum.value.add(name=word, number=number)
        for name, fields in messages.items():
            message = file.message_type.add(name=name)
            for declaration in FIELD.findall(fields):
                declare(message, *declaration)
        own = descriptor_pool.DescriptorPool()
        own.AddSerializedFile(file.SerializeToString())
        return own

    return cache(lambda name: message_factory.GetMessageClass(pool().FindMessageTypeByName(f"{package}.{name}")))
