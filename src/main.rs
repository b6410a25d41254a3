fn main() -> std::process::ExitCode {
    responses_bridge::main()
}
