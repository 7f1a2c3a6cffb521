"""llama.cpp: builds 6441 to 9222 as conda-forge packages them, and newer source."""
