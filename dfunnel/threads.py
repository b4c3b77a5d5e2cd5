"""Borrow other libraries' process-wide settings while a job runs, and give them back."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import cv2
from threadpoolctl import ThreadpoolController


def shared_context(generator: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """As `contextmanager`, for uses that overlap in threads: the first to come enters it, and the last to go leaves."""
    lock, stack, users = threading.Lock(), ExitStack(), 0

    @functools.wraps(generator)
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(contextmanager(generator)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return contextmanager(use)


@shared_context
def single_threaded() -> Iterator[None]:
    """Each task has one core, so OpenCV and BLAS must not start threads of their own inside it."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        # Only the thread that limited OpenBLAS may restore it, and the last user of this context may be another.
        with ThreadPoolExecutor(1) as owner:
            limits = ExitStack()
            owner.submit(lambda: limits.enter_context(_blas(len(sys.modules)).limit(limits=1))).result()
            try:
                yield
            finally:
                owner.submit(limits.close).result()
    finally:
        cv2.setNumThreads(threads)


@functools.lru_cache(maxsize=1)
def _blas(modules: int) -> Any:
    """Finding its libraries takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas")
