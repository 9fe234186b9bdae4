declare module 'fs-native-extensions' {
  /** The lock belongs to the open file, so child processes that inherit the descriptor hold it too. */
  export function tryLock(descriptor: number): boolean;
}
