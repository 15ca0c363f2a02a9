from clouds import one_thread  # noqa: F401
