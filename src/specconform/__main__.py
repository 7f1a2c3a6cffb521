import sys

from specconform._cli import main

sys.exit(main())
