fn main() -> std::process::ExitCode {
    hermes_workbench::command_line()
}
