//! The example's echo service and the benchmark's streams on tonic, with the same handlers.
//!
//!   tonic_peer --port=N [--tls_certificate_file=FILE --tls_private_key_file=FILE]

use std::error::Error;
use std::iter::{RepeatN, repeat_n};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{env, fs, thread};

use tokio::runtime;
use tokio_stream::Stream;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use bench::streams_server::{Streams, StreamsServer};
use bench::{Block, Order, Total};
use echo::echo_service_server::{EchoService, EchoServiceServer};
use echo::{EchoRequest, EchoResponse};

mod bench {
    tonic::include_proto!("flare.bench");
}
mod echo {
    tonic::include_proto!("example.protobuf_echo");
}

const MAX_MESSAGE_BYTES: usize = 64 << 20; // As in flare.

type Reply<T> = Result<Response<T>, Status>;

/// `tokio_stream::iter` would pause after every 32 messages, and make small frames of them.
struct Copies(RepeatN<Block>);

impl Stream for Copies {
    type Item = Result<Block, Status>;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(self.0.next().map(Ok))
    }
}

struct Handlers;

#[tonic::async_trait]
impl EchoService for Handlers {
    // It copies, as the handlers in C++ do.
    async fn echo(&self, request: Request<EchoRequest>) -> Reply<EchoResponse> {
        let EchoRequest { body, items } = request.get_ref();
        Ok(Response::new(EchoResponse { body: body.clone(), items: items.clone() }))
    }
}

#[tonic::async_trait]
impl Streams for Handlers {
    type DownloadStream = Copies;
    type MirrorStream = Streaming<Block>;

    async fn download(&self, request: Request<Order>) -> Reply<Self::DownloadStream> {
        let order = request.get_ref();
        let block = Block { data: vec![b'x'; order.message_bytes as usize].into() };
        Ok(Response::new(Copies(repeat_n(block, order.messages as usize))))
    }

    async fn upload(&self, request: Request<Streaming<Block>>) -> Reply<Total> {
        let mut blocks = request.into_inner();
        let mut bytes = 0;
        while let Some(block) = blocks.message().await? {
            bytes += block.data.len() as u64;
        }
        Ok(Response::new(Total { bytes }))
    }

    async fn mirror(&self, request: Request<Streaming<Block>>) -> Reply<Self::MirrorStream> {
        Ok(Response::new(request.into_inner()))
    }
}

fn flag(name: &str) -> Option<String> {
    let prefix = format!("--{name}=");
    env::args().find_map(|argument| argument.strip_prefix(&prefix).map(String::from))
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let port = flag("port").ok_or("--port is missing")?.parse()?;
    let mut server = Server::builder().tcp_nodelay(true);
    if let Some(certificate) = flag("tls_certificate_file") {
        let key = flag("tls_private_key_file").ok_or("--tls_private_key_file is missing")?;
        let identity = Identity::from_pem(fs::read(certificate)?, fs::read(key)?);
        server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
    }
    server
        .add_service(EchoServiceServer::new(Handlers).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(StreamsServer::new(Handlers).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve(SocketAddr::from(([127, 0, 0, 1], port)))
        .await?;
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // On one CPU, the runtime that steals no work is the cheaper.
    let mut builder = match thread::available_parallelism()?.get() {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().build()?.block_on(serve())
}
