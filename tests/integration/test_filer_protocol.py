"""proto/filer.proto agrees with what a live filer says of itself."""

import re

import pytest

from harness import Rpc
from harness.paths import SOURCE_DIR
from harness.rpc import schema

pytestmark = pytest.mark.both_versions


@pytest.fixture(scope="module")
def ours():
    return schema("filer.proto").file


@pytest.fixture(scope="module")
def live(cluster, ours):
    with Rpc(cluster.filer.grpc_address, "reflection.proto") as rpc:
        reply = rpc.call("ServerReflectionInfo", file_containing_symbol="filer_pb.SeaweedFiler")
    return type(ours).FromString(reply.file_descriptor_response.file_descriptor_proto[0])


def methods(file):
    return {(file.package, service.name, method.name, method.input_type, method.output_type,
             method.client_streaming, method.server_streaming)
            for service in file.service for method in service.method}


def fields(messages, scope=()):
    for message in messages:
        path = (*scope, message.name)
        for field in message.field:
            yield path, field.name, field.number, field.type, field.type_name, field.label
        yield from fields(message.nested_type, path)


def enum_values(file):
    return {(enum.name, value.name, value.number)
            for enum in file.enum_type for value in enum.value}


def test_methods(ours, live):
    assert methods(ours)
    assert methods(ours) - methods(live) == set()


def test_enums(ours, live):
    assert enum_values(ours)
    assert enum_values(ours) - enum_values(live) == set()


def test_fields_match_unless_marked_as_newer(ours, live):
    text = (SOURCE_DIR / "proto/filer.proto").read_text()
    newer_fields = set(re.findall(r"(\w+) = (\d+); +// newer than 4\.18", text))
    newer_messages = set(re.findall(r"// Newer than 4\.18.*\nmessage (\w+)", text))
    newer_maps = {name.title().replace("_", "") + "Entry" for name, _ in newer_fields}
    theirs = set(fields(live.message_type))
    taken = {(path, number) for path, _, number, *_ in theirs}

    assert set(fields(ours.message_type)) & theirs
    for path, name, number, *_ in set(fields(ours.message_type)) - theirs:
        assert (path[0] in newer_messages or path[-1] in newer_maps
                or (name, str(number)) in newer_fields), (path, name)
        assert (path, number) not in taken, (path, name)
