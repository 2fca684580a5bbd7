"""Protocol buffers without their producers' generated code."""
