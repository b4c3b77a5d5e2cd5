"""Serve `review` until it is stopped, and say what to do next."""

import asyncio
import os
import signal
import socket
import sys
import threading
import webbrowser

from dfunnel.cli.options import tell
from dfunnel.review.review import Arguments, Review
from dfunnel.review.server import listen, serve
from dfunnel.text import count


def run_review(arguments: Arguments, port: int, browser: bool, quiet: bool) -> None:
    sockets = listen(port)  # first, so that a port in use costs no waiting
    try:
        tell(["Reading the results, and listing the images."], quiet)
        review = Review(arguments)
        asyncio.run(_until_stopped(review, sockets, browser and _has_desktop(), quiet))
    finally:
        for each in sockets:
            each.close()
    if marked := len(review.corrections.read().marks):
        lines = [f"{review.corrections.location} holds {count(marked, 'image')}. To learn from them:"]
        lines += [f"  {review.next_command}"]
        tell(lines + ["MODEL is the model that made this fit."] * (review.subject.kind == "fit"), quiet)


async def _until_stopped(review: Review, sockets: list[socket.socket], browser: bool, quiet: bool) -> None:
    address, stop, kind = serve(review, sockets), asyncio.Event(), review.subject.kind
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    images = count(len(review.index), "image")
    what = f"{review.folder} holds no results, so {images} can be marked from nothing."
    lines = [what if kind == "images" else f"Reviewing a {kind} of {images}."]
    lines += [f"Note: {note}." for note in review.notes]
    tell([*lines, f"Each change is saved in {review.corrections.location}. Open this page; Ctrl-C ends it."], quiet)
    print(address, flush=True)
    if browser:  # some browsers' commands return only when their window closes
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    await stop.wait()


def _has_desktop() -> bool:
    """Whether a person typed the command at this machine's own screen."""
    has_screen = sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    return has_screen and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ
