"""The MXNet backend: `Module.fit`, kvstore and executors."""
