"""What every layer needs: errors, folders, text files and secrets."""
