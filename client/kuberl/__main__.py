from kuberl.cli import main

main(prog_name="kuberl")
