"""Files in and out: paths and URLs, text and records, versioned JSON, YAML, and output folders."""
