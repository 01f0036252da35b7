"""Build the WSGI application."""

from flask import Flask

from ccproxy.web.error_pages import register_error_pages
from ccproxy.web.routes import call, detail, history, now, session, tracked_file
from ccproxy.web.security import AccessControl

_BLUEPRINTS = (
    call.blueprint,
    detail.blueprint,
    history.blueprint,
    now.blueprint,
    session.blueprint,
    tracked_file.blueprint,
)


def create_app(access_control: AccessControl) -> Flask:
    app = Flask(__name__, static_folder=None)
    # FLASK_DEBUG in the environment must not turn on tracebacks.
    app.debug = False
    access_control.protect_app(app)
    register_error_pages(app)
    for blueprint in _BLUEPRINTS:
        app.register_blueprint(blueprint)
    return app
