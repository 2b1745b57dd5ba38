//! A BERT encoder, which turns tokens into one vector of length 1.

use ndarray::{Array1, Array2, Axis, s};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::base::problem::{During, Problem, Result};

/// The network's dimensions and settings, as read from the model's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    hidden_act: String,
    hidden_size: usize,
    intermediate_size: usize,
    layer_norm_eps: f32,
    max_position_embeddings: usize,
    model_type: String,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    type_vocab_size: usize,
    pub vocab_size: usize,
}

impl Config {
    pub fn parse(json: &str) -> Result<Self> {
        let config: Self = serde_json::from_str(json).during("it does not describe a BERT")?;
        let Self { model_type, hidden_act, hidden_size, num_attention_heads, .. } = &config;
        if model_type != "bert" || hidden_act != "gelu" {
            let cause = format!("it describes {model_type} with {hidden_act}, not bert with gelu");
            return Err(Problem::new(cause));
        }
        let is_sound = *hidden_size > 0
            && hidden_size.is_multiple_of(*num_attention_heads)
            && config.max_position_embeddings > 2
            && config.type_vocab_size > 0;
        if is_sound { Ok(config) } else { Err(Problem::new("its sizes do not fit together")) }
    }
}

pub struct Bert {
    words: Array2<f32>,
    /// The position embeddings. The token type's embedding is already added to them, since a single
    /// text has only one token type.
    positions: Array2<f32>,
    norm: Norm,
    layers: Vec<Layer>,
}

struct Layer {
    head_width: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    mix_norm: Norm,
    widen: Linear,
    narrow: Linear,
    narrow_norm: Norm,
}

struct Linear {
    weight: Array2<f32>,
    bias: Array1<f32>,
}

struct Norm {
    weight: Array1<f32>,
    bias: Array1<f32>,
    epsilon: f32,
}

impl Bert {
    /// Loads the model's weights. It checks every tensor's shape, so that `embed` cannot fail.
    pub fn load(config: &Config, safetensors: &[u8]) -> Result<Self> {
        let tensors = SafeTensors::deserialize(safetensors).during("it is damaged")?;
        let weights = Weights { config, tensors };
        let table = |name, rows| {
            weights.matrix(
                &format!("embeddings.{name}_embeddings.weight"),
                rows,
                config.hidden_size,
            )
        };
        let layers = (0..config.num_hidden_layers).map(|number| weights.layer(number));
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?
                + table("token_type", config.type_vocab_size)?.row(0),
            norm: weights.norm("embeddings")?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    pub fn most_tokens(&self) -> usize {
        self.positions.nrows()
    }

    /// Returns the embedding of `tokens`: the mean of their final hidden states, scaled to length
    /// 1.
    pub fn embed(&self, tokens: &[usize]) -> Vec<f32> {
        let words = self.words.select(Axis(0), tokens);
        let input = self.norm.apply(words + self.positions.slice(s![..tokens.len(), ..]));
        let states = self.layers.iter().fold(input, |states, layer| layer.apply(&states));
        let sum = states.sum_axis(Axis(0));
        let length = sum.dot(&sum).sqrt().max(f32::MIN_POSITIVE);
        (sum / length).to_vec()
    }
}

impl Layer {
    fn apply(&self, states: &Array2<f32>) -> Array2<f32> {
        let mixed = self.mix_norm.apply(self.mix.apply(&self.attend(states)) + states);
        let wide = self.widen.apply(&mixed).mapv_into(gelu);
        self.narrow_norm.apply(self.narrow.apply(&wide) + mixed)
    }

    fn attend(&self, states: &Array2<f32>) -> Array2<f32> {
        let queries = self.query.apply(states) / (self.head_width as f32).sqrt();
        let (keys, values) = (self.key.apply(states), self.value.apply(states));
        let mut attended = Array2::zeros(states.raw_dim());
        for start in (0..states.ncols()).step_by(self.head_width) {
            let head = s![.., start..start + self.head_width];
            let mut attention = queries.slice(head).dot(&keys.slice(head).t());
            for mut row in attention.rows_mut() {
                let highest = row.fold(f32::MIN, |highest, score| highest.max(*score));
                row.mapv_inplace(|score| (score - highest).exp());
                row /= row.sum();
            }
            attended.slice_mut(head).assign(&attention.dot(&values.slice(head)));
        }
        attended
    }
}

fn gelu(value: f32) -> f32 {
    0.5 * value * (1.0 + libm::erff(value * std::f32::consts::FRAC_1_SQRT_2))
}

impl Linear {
    fn apply(&self, states: &Array2<f32>) -> Array2<f32> {
        states.dot(&self.weight.t()) + &self.bias
    }
}

impl Norm {
    fn apply(&self, mut states: Array2<f32>) -> Array2<f32> {
        let width = states.ncols() as f32;
        for mut row in states.rows_mut() {
            row -= row.sum() / width;
            row /= (row.dot(&row) / width + self.epsilon).sqrt();
        }
        states * &self.weight + &self.bias
    }
}

struct Weights<'a> {
    config: &'a Config,
    tensors: SafeTensors<'a>,
}

impl Weights<'_> {
    fn layer(&self, number: usize) -> Result<Layer> {
        let (width, wide) = (self.config.hidden_size, self.config.intermediate_size);
        let name = |part| format!("encoder.layer.{number}.{part}");
        Ok(Layer {
            head_width: width / self.config.num_attention_heads,
            query: self.linear(&name("attention.self.query"), width, width)?,
            key: self.linear(&name("attention.self.key"), width, width)?,
            value: self.linear(&name("attention.self.value"), width, width)?,
            mix: self.linear(&name("attention.output.dense"), width, width)?,
            mix_norm: self.norm(&name("attention.output"))?,
            widen: self.linear(&name("intermediate.dense"), width, wide)?,
            narrow: self.linear(&name("output.dense"), wide, width)?,
            narrow_norm: self.norm(&name("output"))?,
        })
    }

    fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        Ok(Linear {
            weight: self.matrix(&format!("{name}.weight"), outputs, inputs)?,
            bias: self.numbers(&format!("{name}.bias"), &[outputs])?.into(),
        })
    }

    fn norm(&self, name: &str) -> Result<Norm> {
        let vector =
            |part| self.numbers(&format!("{name}.LayerNorm.{part}"), &[self.config.hidden_size]);
        let (weight, bias) = (vector("weight")?.into(), vector("bias")?.into());
        Ok(Norm { weight, bias, epsilon: self.config.layer_norm_eps })
    }

    fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Array2<f32>> {
        Array2::from_shape_vec((rows, columns), self.numbers(name, &[rows, columns])?).during(name)
    }

    fn numbers(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor =
            self.tensors.tensor(name).map_err(|_| Problem::new(format!("it lacks {name}")))?;
        if tensor.dtype() != Dtype::F32 || tensor.shape() != shape {
            let found = format!("{:?} {:?}", tensor.dtype(), tensor.shape());
            return Err(Problem::new(format!("its {name} is {found}, not F32 {shape:?}")));
        }
        Ok(from_bytes(tensor.data()))
    }
}

pub fn from_bytes(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|number| f32::from_le_bytes(*number)).collect()
}

pub fn to_bytes(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}
