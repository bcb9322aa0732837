from jaxchains.cli import main

main()
