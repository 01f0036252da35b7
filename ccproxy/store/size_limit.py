"""Bound the memory that decompressing imported metrics can take."""

from ccproxy.formats.compression import zstd

MAX_UNPACKED_BYTES = 256 * 1024**2


def check_unpacked_size(packed: bytes) -> None:
    """Raise ValueError unless `packed` is one zstd frame of at most MAX_UNPACKED_BYTES."""
    size = zstd.get_frame_info(packed).decompressed_size
    if size is None or size > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
    if zstd.get_frame_size(packed) != len(packed):
        raise ValueError("it has trailing bytes")
