from mixserve.cli import main

raise SystemExit(main())
