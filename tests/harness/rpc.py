"""gRPC clients made at run time from the files in proto/."""

import functools
import importlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from .paths import SOURCE_DIR
from .waiting import PATIENCE

# Protobuf's classes are made at run time, so a type checker cannot know them.
Message = Any


def _protobuf(module: str) -> Any:
    return importlib.import_module(f"google.protobuf.{module}")


def load_grpc() -> Any:
    # Our children only exec, and gRPC's fork handlers can hang while other threads use it.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    return importlib.import_module("grpc")


class Schema:
    """The messages and services of one .proto file."""

    def __init__(self, path: Path) -> None:
        with tempfile.NamedTemporaryFile() as compiled:
            subprocess.run(["protoc", f"--proto_path={path.parent}", "--include_imports",
                            f"--descriptor_set_out={compiled.name}", path.name], check=True)
            files = _protobuf("descriptor_pb2").FileDescriptorSet.FromString(compiled.read()).file
        self._pool = _protobuf("descriptor_pool").DescriptorPool()
        for file in files:
            self._pool.Add(file)
        self._factory = _protobuf("message_factory").MessageFactory(self._pool)
        self.file: Message = files[-1]  # A FileDescriptorProto.

    def message(self, type_name: str, /, **fields: object) -> Message:
        """A new message. Nested messages may be given as dicts."""
        descriptor = self._pool.FindMessageTypeByName(f"{self.file.package}.{type_name}")
        return self.message_class(descriptor)(**fields)

    def message_class(self, descriptor: Any) -> Any:
        return self._factory.GetPrototype(descriptor)

    def method(self, name: str) -> Any:
        """The descriptor of the method `name`, from whichever service has it."""
        for service in self._pool.FindFileByName(self.file.name).services_by_name.values():
            if name in service.methods_by_name:
                return service.methods_by_name[name]
        raise LookupError(f"{self.file.name} has no method {name}")


@functools.cache
def schema(proto: str | Path) -> Schema:
    """`proto` is a name in proto/, or an absolute path."""
    return Schema(SOURCE_DIR / "proto" / proto)


class Rpc:
    """A client of the server at HOST:PORT. A failed call raises grpc.RpcError."""

    def __init__(self, address: str, proto: str | Path, credentials: Any = None,
                 server_name: str = "") -> None:
        self.schema = schema(proto)
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 200),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.channel = (
            load_grpc().insecure_channel(address, options) if credentials is None
            else load_grpc().secure_channel(
                address, credentials, [*options, ("grpc.ssl_target_name_override", server_name)]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def call(self, method: str, /, **fields: object) -> Message:
        """Calls a method that has one reply."""
        return self._invoke(self.channel.unary_unary, method, fields)

    def stream(self, method: str, /, **fields: object) -> list[Message]:
        """Sends one request, and returns all the replies."""
        return list(self._invoke(self.channel.unary_stream, method, fields))

    def _invoke(self, make_stub: Any, method: str, fields: dict[str, object]) -> Any:
        descriptor = self.schema.method(method)
        request = self.schema.message_class(descriptor.input_type)(**fields)
        stub = make_stub(
            f"/{descriptor.containing_service.full_name}/{method}",
            response_deserializer=self.schema.message_class(descriptor.output_type).FromString)
        return stub(request.SerializeToString(), timeout=PATIENCE)
