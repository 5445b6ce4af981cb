//! A server on loopback that stands for an identity provider or one of AWS's sources of credentials.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::{fs, thread};

use native_tls::{Identity, TlsAcceptor};
use parking_lot::Mutex;

use crate::KAFKA;

pub(crate) struct Issuer {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Gets a request's head and body as text, and gives the status and the body.
pub(crate) trait Answer: Fn(&str) -> (u16, String) + Send + Sync + 'static {}

impl<F: Fn(&str) -> (u16, String) + Send + Sync + 'static> Answer for F {}

impl Issuer {
    pub(crate) fn start(answer: impl Answer) -> Self {
        let [certificate, key] =
            ["broker.crt", "broker.key"].map(|it| fs::read(KAFKA.certificate_file(it)).unwrap());
        let tls = TlsAcceptor::new(Identity::from_pkcs8(&certificate, &key).unwrap()).unwrap();
        Self::serve("https", move |socket| tls.accept(socket).ok(), answer)
    }

    pub(crate) fn plain(answer: impl Answer) -> Self {
        Self::serve("http", Some, answer)
    }

    fn serve<S: Read + Write>(
        scheme: &str,
        accept: impl Fn(TcpStream) -> Option<S> + Send + Sync + 'static,
        answer: impl Answer,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&requests);
        let serve = Arc::new(move |socket: TcpStream| {
            let mut stream = BufReader::new(accept(socket)?);
            let request = read_request(&mut stream)?;
            seen.lock().push(request.clone());
            let (status, body) = answer(&request);
            let response = format!(
                "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n\
                 Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
            stream.get_mut().write_all(response.as_bytes()).ok()
        });
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(socket));
            }
        });
        Self { url, requests }
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

fn read_request(stream: &mut BufReader<impl Read>) -> Option<String> {
    let mut request = String::new();
    while stream.read_line(&mut request).ok()? > "\r\n".len() {}
    let head = request.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
    Some(request)
}
