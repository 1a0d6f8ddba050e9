"""Which of the collected tests run, in which order, and which of them are quick."""
import pytest

from support.guest_pool import KERNELS

NOT_QUICK = {"slow", "long", "upstream", "optimised"}
LONG_TIMEOUT_S = 3600


def is_quick(item):
    """Every guest is a download, so its tests use the fixture `fetch`."""
    marks = {mark.name for mark in item.iter_markers()}
    return not marks & NOT_QUICK and "fetch" not in item.fixturenames


def _guest_kind(item):
    return item.callspec.params["guest_kind"] if "guest_kind" in item.fixturenames else None


def _check_marks(item):
    """A mark that names no guest would otherwise take its test out of the suite in silence."""
    for mark in [*item.iter_markers("kernel"), *item.iter_markers("usual_kernel")]:
        if len(mark.args) != 1 or mark.args[0] not in KERNELS:
            known = " or ".join(KERNELS)
            raise pytest.UsageError(f"{item.nodeid}: {mark.name}() takes {known}, not {mark.args}")
    for name in ("kernel", "sanitized"):
        if item.get_closest_marker(name) and not _guest_kind(item):
            raise pytest.UsageError(f"{item.nodeid}: the mark {name} is only for tests in a guest")


def _is_wanted(item):
    """A guest test is collected for every kind of guest, and its marks choose among those."""
    kind, kernel = _guest_kind(item), item.get_closest_marker("kernel")
    if not kind:
        return True
    if kind.is_sanitized:
        return bool(item.get_closest_marker("sanitized"))
    return not kernel or kernel.args[0] == kind.kernel


def _is_second_kernel(item):
    """With the mark `usual_kernel`, the same test on any other kernel is in the long tier."""
    kind, usual = _guest_kind(item), item.get_closest_marker("usual_kernel")
    if not kind or not usual or kind.is_sanitized or item.get_closest_marker("kernel"):
        return False
    return kind.kernel != usual.args[0]


def _group(item):
    mark = item.get_closest_marker("xdist_group")
    return mark.args[0] if mark else None


def arrange(items):
    """Returns the tests to run. Those that can share a guest form a group, which runs in one piece
    in one worker. Groups come first, because they take longest."""
    for item in items:
        _check_marks(item)
        if kind := _guest_kind(item):
            set_up = "device" if "device" in item.fixturenames else "machine"
            item.add_marker(pytest.mark.xdist_group(f"{kind.kernel}-{set_up}"))
        if _is_second_kernel(item):
            item.add_marker(pytest.mark.long)
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.timeout(LONG_TIMEOUT_S))
    return sorted(
        filter(_is_wanted, items), key=lambda item: (not _group(item), _group(item) or "")
    )
