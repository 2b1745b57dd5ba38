//! A real BERT that is tiny and knows three meanings, and a stand-in for Hugging Face.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, json};

use crate::support::Home;

const MEANINGS: [&[&str]; 3] = [&["weather", "umbrella"], &["invoice", "bill"], &["song", "tune"]];
const WIDTH: usize = 2 * MEANINGS.len();

pub fn write_model(home: &Home, folder: &str) {
    let mut vocabulary = Vec::from(["[UNK]", "[CLS]", "[SEP]"]);
    let mut words = vec![0.0; vocabulary.len() * WIDTH];
    for (meaning, alike) in MEANINGS.iter().enumerate() {
        let mut row = [0.0; WIDTH];
        row[2 * meaning..][..2].copy_from_slice(&[1.0, -1.0]);
        vocabulary.extend(*alike);
        words.extend(row.repeat(alike.len()));
    }
    let config = json!({
        "model_type": "bert", "hidden_act": "gelu", "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "layer_norm_eps": 1e-12, "max_position_embeddings": 16, "num_attention_heads": 2,
        "num_hidden_layers": 1, "type_vocab_size": 1, "vocab_size": vocabulary.len(),
    });
    let vocab = Map::from_iter((0..).zip(&vocabulary).map(|(id, it)| (it.to_string(), json!(id))));
    let tokenizer = json!({
        "normalizer": {"lowercase": true},
        "model": {"continuing_subword_prefix": "##", "vocab": vocab},
    });
    home.write(&format!("{folder}/config.json"), format!("\u{feff}{config:#}"));
    home.write(&format!("{folder}/tokenizer.json"), tokenizer.to_string());
    home.write(&format!("{folder}/model.safetensors"), weights(words));
}

/// The layer's weights are zero, so it passes the words' vectors on.
fn weights(words: Vec<f32>) -> Vec<u8> {
    let filled = |name: String, shape: &[usize], value: f32| {
        (name, shape.to_vec(), vec![value; shape.iter().product()])
    };
    let table = |name| format!("embeddings.{name}_embeddings.weight");
    let mut tensors = vec![
        (table("word"), vec![words.len() / WIDTH, WIDTH], words),
        filled(table("position"), &[16, WIDTH], 0.0),
        filled(table("token_type"), &[1, WIDTH], 0.0),
    ];
    for norm in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"] {
        tensors.push(filled(format!("{norm}.LayerNorm.weight"), &[WIDTH], 1.0));
        tensors.push(filled(format!("{norm}.LayerNorm.bias"), &[WIDTH], 0.0));
    }
    let attention = ["self.query", "self.key", "self.value", "output.dense"];
    let linears = attention.map(|part| format!("attention.{part}"));
    for linear in linears.iter().map(String::as_str).chain(["intermediate.dense", "output.dense"]) {
        tensors.push(filled(format!("encoder.layer.0.{linear}.weight"), &[WIDTH, WIDTH], 0.0));
        tensors.push(filled(format!("encoder.layer.0.{linear}.bias"), &[WIDTH], 0.0));
    }
    let tensors = Vec::from_iter(tensors.into_iter().map(|(name, shape, numbers)| {
        (name, shape, Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes)))
    }));
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// Serves `hub/OWNER/NAME/` of a home. As on the real hub, the files come from another address.
pub struct Hub {
    pub endpoint: String,
    /// Each request's line and headers.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    pub fn start(home: &Home) -> Self {
        let (requests, root) = (Arc::default(), home.path("hub"));
        let storage = listen(Arc::clone(&requests), move |path| {
            let Ok(content) = std::fs::read(root.join(&path["/storage/".len()..])) else {
                return ("404 Not Found".to_owned(), Vec::new());
            };
            let is_cut = path.ends_with("/cut/model.safetensors");
            let length = content.len() + usize::from(is_cut);
            (format!("200 OK\r\nContent-Length: {length}"), content)
        });
        let endpoint = listen(Arc::clone(&requests), move |path| {
            let file = path.replace("/resolve/main", "");
            let moved = format!("302 Found\r\nLocation: {storage}/storage{file}");
            let is_private = path.contains("/private/");
            (if is_private { "401 Unauthorized".to_owned() } else { moved }, Vec::new())
        });
        Self { endpoint, requests }
    }
}

fn listen(
    requests: Arc<Mutex<Vec<String>>>,
    answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let (head, body) = answer(request.split(' ').nth(1).unwrap());
            requests.lock().unwrap().push(request);
            let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}
