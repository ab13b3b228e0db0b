"""Faults and coincidences that a real filer cannot produce on demand."""

import posixpath
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from .filer import Filer
from .network import GRPC_OFFSET, LOOPBACK, free_port, host_port
from .paths import weed_version
from .rpc import Message, load_grpc
from .waiting import PATIENCE

_THREADS = 64


class Refusal(Exception):
    """Ends a call with a gRPC status, given by name."""

    def __init__(self, status: str = "UNAVAILABLE", text: str = "an injected failure") -> None:
        super().__init__(text)
        self.status = status


# Is given the request, and a function that forwards it. Returns the answer, or raises Refusal.
Handler = Callable[[Message, Callable[[], Any]], Any]


@dataclass
class _Rule:
    method: str
    handler: Handler
    name: str | None
    once: bool

    def matches(self, method: str, request: Message) -> bool:
        return method == self.method and self.name in (None, _name_in(request))


def _name_in(request: Message) -> str | None:
    named = getattr(request, "entry", request)
    return getattr(named, "name", None) or getattr(named, "old_name", None)


class FilerProxy:
    """Stands at `address`, in front of a filer's gRPC port, and passes on what no rule catches.

    A rule catches calls of one method, and with `name` only those about an entry of that name.
    Leaving the context raises if a rule's own code failed, or if a one-time rule caught nothing.

    It needs this process's interpreter lock, which page faults and the start of a child keep.
    So do not map a file of a mount behind it, or start a child while that mount has unflushed data.
    """

    def __init__(self, filer: Filer) -> None:
        self.address = host_port(LOOPBACK, free_port() + GRPC_OFFSET)
        self._filer = filer
        self._rpc = filer.rpc
        self._lock = threading.Lock()
        self._rules: list[_Rule] = []
        self._requests: list[tuple[str, Message]] = []
        self._failures: list[BaseException] = []
        self._pool = ThreadPoolExecutor(_THREADS)
        self._server = load_grpc().server(self._pool, handlers=[self],
                                          options=[("grpc.max_receive_message_length", -1)])

    def __enter__(self) -> Self:
        self._server.add_insecure_port(self.address)
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop(None).wait()
        self._pool.shutdown()
        if self._failures:
            raise self._failures[0]
        if unused := [rule.method for rule in self._rules if rule.once]:
            raise RuntimeError(f"the proxy never saw the awaited calls of {unused}")

    def requests(self, method: str) -> list[Message]:
        """All that have arrived, oldest first."""
        with self._lock:
            return [request for called, request in self._requests if called == method]

    def calls(self) -> Counter[str]:
        """How many have arrived, by method."""
        with self._lock:
            return Counter(method for method, _ in self._requests)

    def intercept(self, method: str, handler: Handler, name: str | None = None, *,
                  once: bool = True) -> None:
        """The oldest rule that matches a call handles it."""
        with self._lock:
            self._rules.append(_Rule(method, handler, name, once))

    def before(self, method: str, action: Callable[[], object], name: str | None = None) -> None:
        """Holds the next call while `action` runs."""
        def handle(_: Message, forward: Callable[[], Any]) -> Any:
            action()
            return forward()

        self.intercept(method, handle, name)

    def after(self, method: str, action: Callable[[], object], name: str | None = None) -> None:
        """Holds the answer to the next call while `action` runs."""
        def handle(_: Message, forward: Callable[[], Any]) -> Any:
            answer = forward()
            action()
            return answer

        self.intercept(method, handle, name)

    def drop_answer(self, method: str, name: str | None = None,
                    meanwhile: Callable[[], object] = lambda: None) -> None:
        """The filer carries out the next call, and the caller hears only of a broken connection."""
        def action() -> None:
            meanwhile()
            raise Refusal()

        self.after(method, action, name)

    def refuse(self, method: str, name: str | None = None) -> None:
        """The filer is unavailable for these calls, until `heal`."""
        def handle(*_: object) -> None:
            raise Refusal()

        self.intercept(method, handle, name, once=False)

    def heal(self) -> None:
        with self._lock:
            self._rules = [rule for rule in self._rules if rule.once]

    def withhold_events(self, until: threading.Event | None = None) -> None:
        """New subscriptions lose their events without a sign: heartbeats still arrive.

        With `until`, that is only the next one, which breaks when the event is set.
        """
        def is_heartbeat(message: Message) -> bool:
            return not message.HasField("event_notification")

        def break_later(stream: Any, signal: threading.Event) -> None:
            signal.wait(PATIENCE)
            stream.cancel()

        def handle(_: Message, forward: Callable[[], Any]) -> Iterator[bytes]:
            stream = forward()
            if until is not None:
                threading.Thread(target=break_later, args=(stream, until), daemon=True).start()
            return self._edited(stream, is_heartbeat)

        self.intercept("SubscribeMetadata", handle, once=until is not None)

    def edit_stream(self, edit: Callable[[Message], bool]) -> None:
        """`edit` may change each message of a new subscription, and says whether it goes on."""
        self.intercept("SubscribeMetadata", lambda _, forward: self._edited(forward(), edit),
                       once=False)

    def _edited(self, stream: Iterator[bytes], edit: Callable[[Message], bool]) -> Iterator[bytes]:
        for body in stream:
            message = self._rpc.schema.message("SubscribeMetadataResponse").FromString(body)
            if edit(message):
                yield message.SerializeToString()

    def halve_rename(self, name: str, status: str = "UNAVAILABLE",
                     meanwhile: Callable[[], object] = lambda: None) -> None:
        """The next rename of the file `name` makes the new name and then fails, keeping the old."""
        def handle(request: Message, _: object) -> None:
            entry = self._filer.lookup(posixpath.join(request.old_directory, request.old_name))
            entry.name = request.new_name
            if weed_version() >= (4, 21):
                self._rpc.call("DeleteEntry", directory=request.new_directory, name=entry.name)
            self._rpc.call("CreateEntry", directory=request.new_directory, entry=entry)
            meanwhile()
            raise Refusal(status)

        self.intercept("AtomicRenameEntry", handle, name)

    def service(self, call: Any) -> Any:
        """What gRPC asks of a generic handler."""
        grpc = load_grpc()
        method = posixpath.basename(call.method)
        [streams] = [declared.server_streaming for service in self._rpc.schema.file.service
                     for declared in service.method if declared.name == method]

        def answer(body: bytes, context: Any) -> Any:
            try:
                return self._answer(call.method, streams, body, context)
            except Refusal as refusal:
                context.abort(grpc.StatusCode[refusal.status], str(refusal))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            except BaseException as failure:
                self._failures.append(failure)
                context.abort(grpc.StatusCode.INTERNAL, "the proxy's rule failed")

        def answers(body: bytes, context: Any) -> Iterator[bytes]:
            try:
                yield from answer(body, context)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return (grpc.unary_stream_rpc_method_handler(answers) if streams
                else grpc.unary_unary_rpc_method_handler(answer))

    def _answer(self, target: str, streams: bool, body: bytes, context: Any) -> Any:
        method = posixpath.basename(target)
        schema = self._rpc.schema
        request = schema.message_class(schema.method(method).input_type).FromString(body)

        def forward() -> Any:
            if streams:
                stream = self._rpc.channel.unary_stream(target)(body)
                if not context.add_callback(stream.cancel):
                    stream.cancel()
                return stream
            return self._rpc.channel.unary_unary(target)(body)

        with self._lock:
            self._requests.append((method, request))
            rule = next((rule for rule in self._rules if rule.matches(method, request)), None)
            if rule and rule.once:
                self._rules.remove(rule)
        return rule.handler(request, forward) if rule else forward()
