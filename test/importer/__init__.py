"""Our traces, as Perfetto's trace processor imports them."""
