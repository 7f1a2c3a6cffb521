"""The server drafts on every request that suits its drafter."""
