// The agent that the start-up case gives to `perdure run`.
import { agent } from 'perdure';
import { scriptedModel } from 'perdure/testing';

export const hello = agent({ name: 'hello', instructions: 'Greet.', model: scriptedModel(['Hello.']) });
