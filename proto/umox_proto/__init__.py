"""The protocol between coordinator and node, generated from `lane.proto`."""
