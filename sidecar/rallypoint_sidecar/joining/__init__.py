"""Holds each init until its whole world has arrived, and gives it a key space. See docs/key-spaces.md."""
