from skein_proxy.cli import main

raise SystemExit(main())
