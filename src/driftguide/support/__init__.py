"""What every layer needs: errors, files, records, devices, processes and progress."""
