"""The local web page. It uses only what `import driftguide` offers."""
