"""What the build generates: C tables from protos/, and man pages from docs/."""
