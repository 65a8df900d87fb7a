fn main() -> std::process::ExitCode {
    hermes_workbench::cli::main()
}
