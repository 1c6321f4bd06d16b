"""Pages and documents as plain text that keeps their figures. `read.read_document` is the way in."""
