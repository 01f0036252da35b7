"""Render the File view."""

from ccproxy.schemas.files import FileReport
from ccproxy.schemas.session import Report
from ccproxy.views.formatting import to_single_line
from ccproxy.views.html.links import Links
from ccproxy.views.html.session_view import SessionView
from ccproxy.views.html.view_options import ViewOptions


def render_file_page(report: Report, file: FileReport, links: Links, options: ViewOptions) -> str:
    view = SessionView(report, links, options)
    target = ("injection", options.target_call, options.target_entry)
    return view.render_page(
        "file.html",
        to_single_line(view.file_names[file.key]),
        breadcrumbs=view.list_breadcrumbs(),
        file=file,
        event_page=view.paginate(
            file.events, "event_page", lambda event: (event.type, event.call, event.entry) == target
        ),
    )
