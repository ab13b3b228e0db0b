"""A folder that several clients work in, and the proof that what they left there is safe."""

import os

from harness.waiting import outlast_the_replay
from reading import assert_same, opened
from writing import needle_exists, vacuum_collection


class Place:
    """Names are relative to the folder. Its data is in `collection`, which is quick to vacuum."""

    def __init__(self, cluster, folder, start_proxy, start_mount):
        self.cluster = cluster
        self.filer = cluster.filer
        self.folder = folder
        self.collection = "places"
        self._start_proxy = start_proxy
        self._start_mount = start_mount
        self.filer.mkdir(folder)

    def path(self, name):
        return f"{self.folder}/{name}"

    def mount(self, *flags, via=None, **options):
        """A new mount of the folder, perhaps by way of a proxy."""
        return self._start_mount(via.address if via else self.cluster, "--root", self.folder,
                                 "--collection", self.collection, *flags, **options)

    def lockless_mount(self):
        """One that takes no locks, and so can act in the middle of another mount's change."""
        return self.mount("--distributed-locks=false")

    def proxy(self):
        return self._start_proxy(self.cluster)

    def deaf_mount(self):
        """One that gets no events, so that its view stays as old as it can."""
        proxy = self.proxy()
        proxy.withhold_events()
        return self.mount(via=proxy)

    def listening_mount(self, *flags, via=None):
        """One that has subscribed to events, and has no earlier ones to hear."""
        outlast_the_replay()
        proxy = via or self.proxy()
        mount = self.mount(*flags, via=proxy)
        mount.wait_for(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
        return mount

    def put(self, name, data):
        self.filer.put(self.path(name), data, collection=self.collection)

    def upload(self, data, offset=0):
        return self.filer.upload(data, offset, collection=self.collection)

    def chunks(self, name):
        return self.filer.chunks(self.path(name))

    def vacuum(self):
        vacuum_collection(self.cluster, self.collection)

    def check(self, files):
        """After a vacuum, the filer must serve these names with these bytes."""
        self.vacuum()
        for name, expected in files.items():
            freed = [chunk.file_id for chunk in self.chunks(name)
                     if not needle_exists(self.cluster, chunk)]
            assert not freed, f"{name} lists needles that are gone"
            assert_same(self.filer.get(self.path(name)), expected, name)


def append(path, data):
    with opened(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT) as descriptor:
        assert os.write(descriptor, data) == len(data)


def overwrite(path, offset, data):
    with opened(path, os.O_WRONLY) as descriptor:
        assert os.pwrite(descriptor, data, offset) == len(data)


def patched(data, offset, patch):
    return data[:offset].ljust(offset, b"\0") + patch + data[offset + len(patch):]
