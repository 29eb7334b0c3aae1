"""Usage: python_limiters.py flask|django PORT LOG ROUTE=COUNT/SECONDS

An API behind Flask-Limiter or Django REST framework's throttle. Each answer is logged as "TIME STATUS PATH".
"""

import importlib
import re
import sys
import time
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

urlpatterns: list[Any] = []


def flask_app(route: str, count: int, seconds: int) -> Any:
    app = importlib.import_module("flask").Flask(__name__)
    limiter = importlib.import_module("flask_limiter").Limiter(
        lambda: "everyone", app=app, headers_enabled=True, storage_uri="memory://")
    app.get(f"/{route}/<number>")(limiter.shared_limit(f"{count} per {seconds} second", route)(lambda number: "ok"))
    return app


def django_app(route: str, count: int, seconds: int) -> Any:
    importlib.import_module("django.conf").settings.configure(
        ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="bench", REST_FRAMEWORK={
            "DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None,
            "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
            "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
            "DEFAULT_THROTTLE_RATES": {"anon": f"{count}/{({1: 'second', 60: 'minute'})[seconds]}"}})
    app = importlib.import_module("django.core.wsgi").get_wsgi_application()
    respond = importlib.import_module("rest_framework.response").Response
    view = importlib.import_module("rest_framework.decorators").api_view(["GET"])(lambda _, number: respond("ok"))
    urlpatterns.append(importlib.import_module("django.urls").path(f"{route}/<number>", view))
    return app


class Server(WSGIServer):
    request_queue_size = 128


class Handler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        with open(sys.argv[3], "a") as log:
            print(time.time(), code, self.path, file=log)


def main() -> None:
    route, count, seconds = re.split("[=/]", sys.argv[4])
    app = {"flask": flask_app, "django": django_app}[sys.argv[1]](route, int(count), int(seconds))
    with Server(("127.0.0.1", int(sys.argv[2])), Handler) as server:
        server.set_app(app)
        server.serve_forever()


if __name__ == "__main__":
    main()
