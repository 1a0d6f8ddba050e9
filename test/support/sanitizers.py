"""Makes a sanitizer's finding visible, also in a process whose exit status no test can see."""

STATUS = 99  # which no command of traceferry's has


def environment(reports=None):
    """With a folder, each finding also leaves a file there.

    GCC's UBSan writes only to standard error. So it aborts, and ASan files a report of the abort.
    UBSan needs the path too, or it would send ASan's report back to standard error.
    """
    address = f"exitcode={STATUS}"
    undefined = f"halt_on_error=1:print_stacktrace=1:exitcode={STATUS}"
    thread = f"halt_on_error=1:exitcode={STATUS}"
    if reports:
        thread += f":log_path={reports}/report"
        address += f":log_path={reports}/report:handle_abort=1"
        undefined += f":log_path={reports}/report:abort_on_error=1"
    return {"ASAN_OPTIONS": address, "UBSAN_OPTIONS": undefined, "TSAN_OPTIONS": thread}
