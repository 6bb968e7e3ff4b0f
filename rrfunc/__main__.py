from rrfunc.cli import main

raise SystemExit(main())
