from edgegait.cli import main

main(prog_name="edgegait")
