fn main() -> std::io::Result<()> {
    // The allocator that flare's programs have. It takes the place of the C library's malloc.
    println!("cargo::rustc-link-lib=jemalloc");

    let folders = ["../../../../example/echo", "../../programs"];
    let files = ["../../../../example/echo/echo.proto", "../../programs/streams.proto"];
    for file in files {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure()
        .build_client(false)
        .bytes(".flare.bench.Block.data") // Parsed without a copy.
        .compile_protos(&files, &folders)
}
