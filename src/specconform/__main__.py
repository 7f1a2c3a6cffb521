import sys

from specconform._cli import main

status = main()
# Under -m, Python ends by SIGINT if the last exec() was interrupted, as while a dataclass was being built.
exec("")
sys.exit(status)
