"""Import files and directories. The readable part of a corrupt file is still imported."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.export.archive_transfer import import_archive
from ccproxy.export.redacted_export import store_redacted
from ccproxy.formats.compression import MAX_BODY_BYTES
from ccproxy.formats.http_sanitizer import build_sanitized_exchange, parse_endpoint
from ccproxy.formats.imports import body_log
from ccproxy.formats.imports.common import MALFORMED_RECORD_ERRORS, ImportedExchanges, ImportFailure
from ccproxy.formats.imports.detection import DETECTION_PREFIX_BYTES, detect_format, explain_unknown_format
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.models import Exchange, are_valid_timestamps
from ccproxy.sessions import redacted_format
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.store.archive_export import is_archive_export
from ccproxy.store.capture_import import CaptureImporter, ImportCounts
from ccproxy.store.full_export import FullExportReader, is_full_export

_DATABASE_SIDE_FILE_SUFFIXES = ("-wal", "-shm", "-journal", ".write.lock")


class FileImportResult(ImportCounts, kw_only=True):
    path: str
    # None for a file in no known format.
    format: str | None = None
    reports_added: int = 0
    archived_sessions_added: int = 0
    unread: list[ImportFailure] = []
    # Why the file, or the rest of it, was not imported.
    problem: str | None = None
    # An unrecognized file inside a directory is reported, but is not a failure.
    failed: bool = False


def import_paths(paths: list[Path], data_directory: Path) -> Iterator[FileImportResult]:
    with closing(CaptureImporter(data_directory)) as capture_importer:
        for input_path in paths:
            for path in _find_sources(input_path, data_directory):
                result = FileImportResult(path=os.fsencode(path).decode(errors="replace"))
                try:
                    _import_source(path, data_directory, capture_importer, result)
                except MALFORMED_RECORD_ERRORS as error:
                    subject = f"the rest of {path}" if result.sessions else str(path)
                    result.problem = f"Cannot read {subject}: {error}."
                except OSError as error:
                    result.problem = (
                        f"Cannot import {path}: {error.strerror}. Check the path and its permissions."
                    )
                    result.failed = True
                except CcproxyError as error:
                    result.problem = str(error)
                if result.problem:
                    result.problem = result.problem.encode(errors="replace").decode()
                is_expected_to_import = bool(result.format) or path == input_path
                if result.unread or (result.problem and is_expected_to_import):
                    result.failed = True
                yield result


def _find_sources(input_path: Path, data_directory: Path) -> Iterator[Path]:
    """Yield each file under `input_path`. A body log is yielded as its directory."""
    if not input_path.is_dir():
        is_body_log_file = input_path.is_file() and body_log.is_body_log_file(input_path)
        yield input_path.parent if is_body_log_file else input_path
        return
    listing_errors: list[OSError] = []
    for directory, subdirectories, file_names in os.walk(input_path, onerror=listing_errors.append):
        subdirectories[:] = sorted(
            name for name in subdirectories if Path(directory, name).resolve() != data_directory.resolve()
        )
        files = [
            Path(directory, name)
            for name in sorted(file_names)
            if not name.endswith(_DATABASE_SIDE_FILE_SUFFIXES)
        ]
        standalone_files = [file for file in files if not body_log.is_body_log_file(file)]
        regular_files = [file for file in standalone_files if file.is_file()]
        has_body_log = len(standalone_files) < len(files)
        if has_body_log:
            yield Path(directory)
        yield from regular_files
    # Importing a directory that could not be listed raises its error again, which is then reported.
    yield from (Path(error.filename) for error in listing_errors)


def _import_source(
    path: Path, data_directory: Path, capture_importer: CaptureImporter, result: FileImportResult
) -> None:
    if path.is_dir():
        result.format = "Claude Code body log"
        capture_importer.add_calls(_convert_to_exchanges(body_log.read_directory(path), result), result)
        return
    if path.exists() and not path.is_file():
        raise CcproxyError(f"Skipped {path}: it is a pipe or a device. Save it to a file first.")
    with path.open("rb") as file:
        header = file.read(DETECTION_PREFIX_BYTES)
    if is_full_export(header):
        result.format = "ccproxy full export"
        export = FullExportReader(path)
        capture_importer.add_calls(export.read_exchanges(), result)
        capture_importer.add_transcripts(export, result)
        result.sessions = result.sessions or [export.session_id]
    elif redacted_format.is_redacted_export(header):
        result.format = "ccproxy redacted export"
        report = redacted_format.read_redacted(path)
        result.sessions = [report.session_id]
        result.reports_added = int(store_redacted(report, data_directory))
    elif is_archive_export(header):
        result.format = "ccproxy archive export"
        imported = import_archive(path, SessionCatalog(data_directory))
        result.sessions = imported.session_ids
        result.archived_sessions_added = imported.added_count
    elif detected := detect_format(path, header):
        result.format, raw_calls = detected
        capture_importer.add_calls(_convert_to_exchanges(raw_calls, result), result)
    else:
        result.problem = f"Skipped {path}: {explain_unknown_format(header)}."


def _convert_to_exchanges(raw_calls: ImportedExchanges, result: FileImportResult) -> Iterable[Exchange]:
    """Yield the model calls in `raw_calls` as exchanges, and add each invalid request to `result.unread`."""
    splitter = RequestSplitter()
    for number, raw_call in enumerate(raw_calls, 1):
        if isinstance(raw_call, ImportFailure):
            result.unread.append(raw_call)
        elif not parse_endpoint(raw_call.url):
            continue
        elif (
            not are_valid_timestamps(raw_call.started, raw_call.first_byte, raw_call.ended)
            or not 0 <= (raw_call.status or 0) < 1000
        ):
            result.unread.append(ImportFailure(f"request {number}"))
        elif len(raw_call.request_body) > MAX_BODY_BYTES:
            result.unread.append(ImportFailure(f"request {number}", f"over {MAX_BODY_BYTES >> 20} MiB"))
        else:
            try:
                exchange = build_sanitized_exchange(raw_call, splitter)
            except ValueError:
                # The error message is omitted: it would quote the URL, which can contain an API key.
                result.unread.append(ImportFailure(f"request {number}"))
            else:
                yield exchange
