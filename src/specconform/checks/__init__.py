"""One folder for each check. These modules are private: import public names from `specconform`."""
