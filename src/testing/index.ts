export {
  type ScriptedModel,
  type ScriptedReply,
  type ScriptedRequest,
  type ScriptedStep,
  scriptedModel,
} from './scripted-model.js';
