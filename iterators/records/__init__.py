"""RecordIO files, and the `image_record` source."""
