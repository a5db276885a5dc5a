//! Each way in which a `DoPut` can end, as raw HTTP/2 frames, under the laxest rule:
//! `"commit": "on_close"`.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::Arc,
    time::Duration,
};

use arrow_flight::{FlightData, FlightDescriptor, utils::batches_to_flight_data};
use bytes::Bytes;
use h2::{Reason, SendStream, client::ResponseFuture};
use prost::Message;
use tokio::{net::TcpStream, task::JoinHandle};
use weirgate::arrow::array::{Int64Array, RecordBatch};

use crate::support::Scratch;

struct Server {
    process: Child,
    address: String,
    log: std::io::Lines<BufReader<std::process::ChildStderr>>,
}

impl Server {
    fn start(scratch: &Scratch) -> Self {
        let mut command = scratch.command("serve --listen 127.0.0.1:0 --http 127.0.0.1:0 --json");
        let mut process = command
            .env("WEIRGATE_LOG", "weirgate=info")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let address = serde_json::from_str::<serde_json::Value>(&line).unwrap()["listen"]
            .as_str()
            .unwrap()
            .to_owned();
        Self {
            log: BufReader::new(process.stderr.take().unwrap()).lines(),
            process,
            address,
        }
    }

    fn wait_for(&mut self, words: &str) -> String {
        self.log
            .by_ref()
            .map(Result::unwrap)
            .find(|line| line.contains(words))
            .unwrap()
    }

    /// Sends a schema and one batch, which `damage` may alter, and leaves the stream open.
    async fn push(
        &self,
        damage: fn(&mut FlightData),
    ) -> (SendStream<Bytes>, ResponseFuture, JoinHandle<()>) {
        let (client, connection) =
            h2::client::handshake(TcpStream::connect(&self.address).await.unwrap())
                .await
                .unwrap();
        let connection = tokio::spawn(async { drop(connection.await) });
        let request = http::Request::post(format!(
            "http://{}/arrow.flight.protocol.FlightService/DoPut",
            self.address
        ));
        let request = request
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())
            .unwrap();
        let (response, mut stream) = client
            .ready()
            .await
            .unwrap()
            .send_request(request, false)
            .unwrap();
        let batch =
            RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2])) as _)])
                .unwrap();
        let mut messages = batches_to_flight_data(&batch.schema(), vec![batch]).unwrap();
        messages[0].flight_descriptor = Some(FlightDescriptor::new_cmd(
            r#"{"table": "t", "commit": "on_close"}"#,
        ));
        damage(&mut messages[1]);
        for message in messages.iter().map(Message::encode_to_vec) {
            stream
                .send_data(
                    [&[0][..], &(message.len() as u32).to_be_bytes(), &message]
                        .concat()
                        .into(),
                    false,
                )
                .unwrap();
        }
        (stream, response, connection)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_true_end_of_stream_commits() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    let resets = [
        Some(Reason::CANCEL),
        Some(Reason::NO_ERROR),
        Some(Reason::INTERNAL_ERROR),
        None,
    ];
    // A push that is slow to end has become a job, and a quick one is still gathered for a group.
    for (is_job, pause) in [(true, 1000), (false, 100)] {
        for reset in resets {
            let (mut stream, _response, connection) = server.push(|_| {}).await;
            tokio::time::sleep(Duration::from_millis(pause)).await;
            reset.map_or_else(|| connection.abort(), |reason| stream.send_reset(reason));

            if is_job {
                let ending = server.wait_for("the import ended");
                assert!(ending.contains("failed"), "{reset:?}: {ending}");
            } else {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            assert_eq!(scratch.rows("t"), None, "{reset:?}");
        }
    }
    let (mut stream, response, _connection) = server.push(|_| {}).await;
    stream.send_data(Bytes::new(), true).unwrap();
    response.await.unwrap();

    assert_eq!(scratch.rows("t").unwrap().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_batch_fails_its_own_stream_and_nothing_else() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let cut_body: fn(&mut FlightData) = |message| message.data_body.truncate(3);
    let junk_header: fn(&mut FlightData) = |message| message.data_header = vec![7; 40].into();
    for (damage, status) in [
        (cut_body, Some("3")),
        (junk_header, Some("3")),
        (|_| {}, None),
    ] {
        let (mut stream, response, _connection) = server.push(damage).await;
        stream.send_data(Bytes::new(), true).unwrap();

        assert_eq!(
            response
                .await
                .unwrap()
                .headers()
                .get("grpc-status")
                .map(|status| status.to_str().unwrap()),
            status
        );
    }
    assert_eq!(scratch.rows("t").unwrap().len(), 2);
}
