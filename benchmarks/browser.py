"""Running a script in headless Chromium, from a server on the loopback address."""

import functools
import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

# The flags that choose each renderer. "gpu" is whatever the machine has.
RENDERERS = {
    "swiftshader": ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"],
    "llvmpipe": ["--use-angle=gl-egl"],
    "gpu": ["--use-angle=gl-egl"],
}
_MESA = {
    "LIBGL_ALWAYS_SOFTWARE": "1",
    "__EGL_VENDOR_LIBRARY_FILENAMES": "/usr/share/glvnd/egl_vendor.d/50_mesa.json",
}
_FLAGS = [
    *("--headless", "--no-first-run", "--use-gl=angle", "--ignore-gpu-blocklist"),
    # A software renderer is slow enough to be taken for a hung GPU.
    "--disable-gpu-watchdog",
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]
_PAGE = b"""<!doctype html><link rel="icon" href="data:,"><body><script type="module">
const query = new URLSearchParams(location.search);
const answer = await import(query.get("script"))
  .then((script) => script.default(JSON.parse(query.get("argument"))))
  .then((result) => ({ result }), (error) => ({ error: `${error}\\n${error?.stack}` }));
await fetch("/", { method: "POST", body: JSON.stringify(answer) });
</script>"""


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments: Any, answers: "queue.Queue[Any]", directory: Path) -> None:
        self._answers = answers
        super().__init__(*arguments, directory=directory)

    def do_GET(self) -> None:
        if not self.path.startswith("/?"):
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(_PAGE)

    def do_POST(self) -> None:
        self._answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def end_headers(self) -> None:
        # WebAssembly has threads only in a page that is isolated so.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *arguments: Any, **keywords: Any) -> None:
        pass


def run_script(
    folder: Path, script: str, renderer: str, argument: object = None, seconds: float = 900
) -> Any:
    """What the default export of a module in the folder returns for the argument."""
    answers: queue.Queue[Any] = queue.Queue()
    handler = functools.partial(_Handler, answers=answers, directory=folder)
    query = urlencode({"script": f"/{script}", "argument": json.dumps(argument)})
    environment = (
        os.environ | {"EGL_PLATFORM": "surfaceless"} | (_MESA if renderer != "gpu" else {})
    )
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["chromium", *_FLAGS, *RENDERERS[renderer], f"--user-data-dir={profile}"]
        # As root it does not start otherwise.
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        browser = subprocess.Popen(
            [*command, f"http://127.0.0.1:{server.server_port}/?{query}"],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            answer = answers.get(timeout=seconds)
        except queue.Empty:
            answer = {"error": f"there was no answer in {seconds} s"}
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    if "error" in answer:
        raise RuntimeError(f"{script} failed on {renderer}: {answer['error']}")
    return answer.get("result")
