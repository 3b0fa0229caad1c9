from trainingrun.cli.main import main

raise SystemExit(main())
